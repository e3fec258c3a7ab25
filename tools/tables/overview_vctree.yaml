title: The main methods, on VCTree
columns: [R@50, R@100, mR@50, mR@100, F@100, Mean]
rows:
  - {name: VCTree, model: vctree}
  - {name: NICE, model: vctree, stage: nice}
  - {name: NICEST, model: vctree, stage: nist}
  - {name: CAME, model: vctree, came: true}
