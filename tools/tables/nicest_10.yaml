title: "NICEST, Table X: teachers"
paper_data: vg
rows:
  - name: Motifs
    model: motifs
    quoted: {predcls: [14.0, 15.3, 65.2, 67.1, 40.4]}
  - name: Motifs taught with TDE
    model: motifs
    stage: nist
    tail_teacher: motifs_tde
    quoted: {predcls: [25.7, 29.7, 45.7, 51.3, 38.1]}
  - name: Motifs taught with NICE
    model: motifs
    stage: nist
    quoted: {predcls: [29.5, 31.6, 59.1, 61.0, 45.3]}
  - name: VCTree
    model: vctree
    quoted: {predcls: [17.1, 18.4, 65.9, 67.6, 42.3]}
  - name: VCTree taught with TDE
    model: vctree
    stage: nist
    tail_teacher: vctree_tde
    quoted: {predcls: [26.9, 30.5, 45.6, 49.7, 38.2]}
  - name: VCTree taught with NICE
    model: vctree
    stage: nist
    quoted: {predcls: [30.6, 32.9, 59.1, 60.9, 45.9]}
  - name: "Motifs, OOD"
    model: motifs
    ood: true
    quoted: {predcls: [11.3, 11.9, 57.8, 58.4, 34.9]}
  - name: "Motifs taught with TDE, OOD"
    model: motifs
    stage: nist
    tail_teacher: motifs_tde
    ood: true
    quoted: {predcls: [20.4, 22.5, 56.8, 60.0, 39.9]}
  - name: "Motifs taught with NICE, OOD"
    model: motifs
    stage: nist
    ood: true
    quoted: {predcls: [26.4, 27.1, 54.8, 55.5, 41.0]}
  - name: "VCTree, OOD"
    model: vctree
    ood: true
    quoted: {predcls: [12.1, 12.5, 58.2, 58.8, 35.4]}
  - name: "VCTree taught with TDE, OOD"
    model: vctree
    stage: nist
    tail_teacher: vctree_tde
    ood: true
    quoted: {predcls: [22.4, 25.7, 54.2, 57.8, 40.0]}
  - name: "VCTree taught with NICE, OOD"
    model: vctree
    stage: nist
    ood: true
    quoted: {predcls: [26.6, 27.4, 54.3, 55.0, 40.8]}
