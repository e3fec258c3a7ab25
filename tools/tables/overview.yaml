title: Every method, each with its own recipe
columns: [R@50, R@100, mR@50, mR@100, F@100, Mean]
curve: Motifs
rows:
  - {name: FREQ, model: freq}
  - {name: Motifs, model: motifs}
  - {name: VCTree, model: vctree}
  - {name: Transformer, model: transformer}
  - {name: IMP, model: imp}
  - {name: VTransE, model: vtranse}
  - {name: PE-Net, model: penet}
  - {name: TDE, model: motifs_tde}
  - {name: "TDE, damped", model: motifs_tde, settings: {MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_STRENGTH: 0.5}}
  - {name: GCL, model: gcl}
  - {name: CogTree, model: cogtree}
  - {name: RTPB, model: rtpb}
  - {name: DLFE, model: dlfe, settings: {DLFE.POWER: 1}}
  - {name: "DLFE, damped", model: dlfe}
  - {name: Bi-level resampling, model: bi_level}
  - {name: IETrans, model: ietrans, stage: nice}
  - {name: NICE, model: motifs, stage: nice}
  - {name: NICEST, model: motifs, stage: nist}
  - {name: CAME, model: motifs, came: true}
  - {name: CAME's loss alone, model: motifs, came: true, settings: {CAME.ENABLED: false}}
  - {name: best, model: best}
