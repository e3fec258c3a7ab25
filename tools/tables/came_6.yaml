title: "CAME, Table 6: gamma of the predicate weighting, over VCTree"
paper_data: vg
rows:
  - name: gamma = 0.1
    model: vctree
    came: true
    settings: {CAME.GAMMA: 0.1}
  - name: gamma = 0.25
    model: vctree
    came: true
    settings: {CAME.GAMMA: 0.25}
    quoted: {predcls: [37.4, 40.0, 58.3, 60.2, null]}
  - name: gamma = 0.5
    model: vctree
    came: true
    settings: {CAME.GAMMA: 0.5}
  - name: gamma = 1.0
    model: vctree
    came: true
    settings: {CAME.GAMMA: 1.0}
  - name: gamma = 2.0
    model: vctree
    came: true
    settings: {CAME.GAMMA: 2.0}
