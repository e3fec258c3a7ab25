title: "NICEST, Table XI: weighting of the teachers"
paper_data: vg
rows:
  - name: fixed
    model: motifs
    stage: nist
    settings: {NIST.WEIGHTING: fixed}
    quoted: {predcls: [28.9, 31.1, 57.9, 59.8, 44.4]}
  - name: adapt
    model: motifs
    stage: nist
    settings: {NIST.WEIGHTING: adapt}
    quoted: {predcls: [30.4, 32.6, 57.4, 59.4, 45.0]}
  - name: group
    model: motifs
    stage: nist
    settings: {NIST.WEIGHTING: group}
    quoted: {predcls: [29.5, 31.6, 59.1, 61.0, 45.3]}
