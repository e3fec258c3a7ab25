title: The main methods
columns: [R@50, R@100, mR@50, mR@100, F@100, Mean]
curve: Motifs
rows:
  - {name: FREQ, model: freq}
  - {name: Motifs, model: motifs}
  - {name: TDE, model: motifs_tde}
  - {name: NICE-v1, model: motifs, stage: nice, settings: {NICE.NSC.SOFT_LABELS: false}}
  - {name: NICE, model: motifs, stage: nice}
  - {name: NICEST, model: motifs, stage: nist}
  - {name: CAME, model: motifs, came: true}
  - {name: CAME's loss alone, model: motifs, settings: {LOSS.NAME: class_balanced}}
  - {name: best, model: best}
