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
  - name: NICE, balanced
    model: motifs
    stage: nice
    settings: &balanced  # those of configs/boxes/nicest.yaml
      NICE.NEG_NSD.THRESHOLDS: [0.95, 0.9, 0]
      NICE.NEG_NSD.STEPS_FACTOR: 0.5
      NICE.LOSS: class_balanced
      LOSS.BETA_GAP: 100
      NIST.WEIGHTING: fixed
  - {name: "NICEST, balanced", model: motifs, stage: nist, settings: *balanced}
  - name: Balanced, no cleaning
    model: motifs
    stage: nice
    settings: &uncleaned {<<: *balanced, NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.ENABLED: false}
  - {name: "NIST, balanced, no cleaning", model: motifs, stage: nist, settings: *uncleaned}
  - {name: CAME, model: motifs, came: true}
  - {name: CAME's loss alone, model: motifs, came: true, settings: {CAME.ENABLED: false}}
  - {name: best, model: best}
