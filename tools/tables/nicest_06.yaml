title: "NICEST, Table VI: label correction and smoothing"
paper_data: vg
rows:
  - name: Motifs
    model: motifs
    quoted: {predcls: [16.5, 17.8, 65.5, 67.2, 41.8]}
  - name: Motifs + self label correction (ProSelfLC here)
    model: motifs
    settings: {LOSS.NAME: self_correction}
    quoted: {predcls: [15.6, 16.9, 65.7, 67.5, 41.4]}
  - name: Motifs + label smoothing
    model: motifs
    settings: {LOSS.NAME: label_smoothing}
    quoted: {predcls: [17.3, 19.2, 61.7, 64.1, 40.6]}
  - name: Motifs + NICE-v1
    model: motifs
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    quoted: {predcls: [29.9, 32.3, 55.1, 57.2, 43.6]}
  - name: Motifs + NICE
    model: motifs
    stage: nice
    quoted: {predcls: [30.0, 32.1, 56.6, 58.6, 44.3]}
  - name: Motifs + NICEST
    model: motifs
    stage: nist
    quoted: {predcls: [29.5, 31.6, 59.1, 61.0, 45.3]}
