title: "NICEST, Table VII: recall of each predicate group"
paper_data: vg
columns: [per_group.head.R@100, per_group.body.R@100, per_group.tail.R@100, per_group.average.R@100]
rows:
  - name: Motifs
    model: motifs
    quoted: {predcls: [80.5, 29.3, 5.7, 38.5]}
  - name: Motifs + NICE-v1
    model: motifs
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    quoted: {predcls: [67.9, 33.1, 24.2, 41.7]}
  - name: Motifs + NICE
    model: motifs
    stage: nice
    quoted: {predcls: [69.6, 36.9, 26.0, 44.2]}
  - name: Motifs + NICEST
    model: motifs
    stage: nist
    quoted: {predcls: [72.9, 35.7, 25.4, 44.7]}
