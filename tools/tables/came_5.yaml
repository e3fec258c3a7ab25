title: "CAME, Table 5: the parts of CAME over VCTree"
paper_data: vg
rows:
  - name: ME
    model: vctree
    came: true
    settings: {CAME.EXPERT_WEIGHTING: false, CAME.PREDICATE_WEIGHTING: false}
  - name: ME + EW
    model: vctree
    came: true
    settings: {CAME.PREDICATE_WEIGHTING: false}
    quoted: {predcls: [null, null, null, null, 48.1]}
  - name: ME + EW + PW
    model: vctree
    came: true
    quoted: {predcls: [null, null, 58.3, 60.2, 49.0]}
