title: "CAME, Table 4: the parts of CAME over Motifs"
paper_data: vg
rows:
  - name: ME
    model: motifs
    came: true
    settings: {CAME.EXPERT_WEIGHTING: false, CAME.PREDICATE_WEIGHTING: false}
  - name: ME + EW
    model: motifs
    came: true
    settings: {CAME.PREDICATE_WEIGHTING: false}
    quoted: {predcls: [null, null, null, null, 47.7]}
  - name: ME + EW + PW
    model: motifs
    came: true
