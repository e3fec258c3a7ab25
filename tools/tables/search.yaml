title: The search behind the recipes of configs/boxes
columns: [R@100, mR@100, Mean]
rows:
  - {name: VCTree, model: vctree, grid: {SOLVER.BASE_LR: [0.003, 0.008, 0.016]}}
  - {name: Transformer, model: transformer, grid: &higher {SOLVER.BASE_LR: [0.008, 0.016, 0.032]}}
  - {name: IMP, model: imp, grid: *higher}
  - {name: VTransE, model: vtranse, grid: *higher}
  - {name: PE-Net, model: penet, grid: &lower {SOLVER.BASE_LR: [0.004, 0.008, 0.016]}}
  - {name: GCL, model: gcl, grid: *lower}
  - {name: CogTree, model: cogtree, grid: {COGTREE.BETA: [0.95, 0.98, 0.99]}}
  - {name: RTPB, model: rtpb, grid: {RTPB.POWER: [0.3, 0.5, 0.7]}}
  - {name: Bi-level resampling, model: bi_level, grid: {BI_LEVEL.DROP_RATE: [0.5, 0.7, 0.9]}}
  - {name: CAME, model: came, grid: {LOSS.BETA: [0.99, 0.995, 0.998]}}
  # These two act at test time, so each row trains once.
  - {name: TDE, model: motifs_tde, grid: {MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_STRENGTH: [0.25, 0.5, 0.75, 1]}}
  - {name: DLFE, model: dlfe, grid: {DLFE.POWER: [0.25, 0.5, 0.75, 1]}}
