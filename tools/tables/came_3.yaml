title: "CAME, Table 3: the number of experts"
rows:
  - name: "ME + EW, 2 experts"
    model: motifs
    came: true
    settings: {CAME.EXPERTS: 2, CAME.PREDICATE_WEIGHTING: false}
  - name: "ME + EW, 3 experts"
    model: motifs
    came: true
    settings: {CAME.EXPERTS: 3, CAME.PREDICATE_WEIGHTING: false}
  - name: "ME + EW, 4 experts"
    model: motifs
    came: true
    settings: {CAME.EXPERTS: 4, CAME.PREDICATE_WEIGHTING: false}
