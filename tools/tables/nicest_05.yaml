title: "NICEST, Table V: PredCls, which the paper ran on GQA200"
paper_data: gqa
rows:
  - name: Motifs
    model: motifs
    quoted: {predcls: [13.9, 14.7, 65.1, 66.8, 40.1]}
  - name: Motifs + NICE-v1
    model: motifs
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    quoted: {predcls: [24.8, 27.4, 55.8, 58.5, 41.6]}
  - name: Motifs + NICE
    model: motifs
    stage: nice
    quoted: {predcls: [24.5, 27.3, 57.1, 59.1, 42.0]}
  - name: Motifs + NICEST
    model: motifs
    stage: nist
    quoted: {predcls: [24.0, 26.4, 57.7, 60.6, 42.2]}
  - name: VCTree
    model: vctree
    quoted: {predcls: [14.4, 15.3, 65.7, 67.3, 40.7]}
  - name: VCTree + NICE-v1
    model: vctree
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    quoted: {predcls: [24.8, 27.2, 56.3, 59.2, 41.9]}
  - name: VCTree + NICE
    model: vctree
    stage: nice
    quoted: {predcls: [25.4, 27.9, 56.0, 58.8, 42.0]}
  - name: VCTree + NICEST
    model: vctree
    stage: nist
    quoted: {predcls: [24.2, 26.8, 58.1, 61.0, 42.5]}
