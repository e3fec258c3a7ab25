title: "NICEST, Table IV: three tasks on the OOD split"
paper_data: vg
tasks: [predcls, sgcls, sgdet]
rows:
  - name: Motifs
    model: motifs
    ood: true
    quoted:
      predcls: [11.3, 11.9, 57.8, 58.4, 34.9]
      sgcls: [8.0, 8.5, 39.1, 39.9, 23.9]
      sgdet: [5.5, 6.8, 32.1, 36.9, 20.3]
  - name: Motifs + TDE
    model: motifs_tde
    ood: true
    quoted:
      predcls: [25.1, 27.1, 47.9, 50.8, 37.7]
      sgcls: [12.9, 13.5, 32.0, 33.2, 22.9]
      sgdet: [9.2, 10.8, 18.7, 22.3, 15.3]
  - name: Motifs + NICE-v1
    model: motifs
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    ood: true
    quoted:
      predcls: [28.4, 29.2, 47.9, 48.6, 38.5]
      sgcls: [16.9, 18.1, 32.9, 33.9, 25.5]
      sgdet: [12.5, 14.6, 27.0, 30.4, 21.1]
  - name: Motifs + NICE
    model: motifs
    stage: nice
    ood: true
    quoted:
      predcls: [28.0, 28.9, 50.5, 51.3, 39.7]
      sgcls: [15.4, 15.9, 34.5, 34.9, 25.2]
      sgdet: [9.6, 11.2, 28.8, 33.0, 20.7]
  - name: Motifs + NICEST
    model: motifs
    stage: nist
    ood: true
    quoted:
      predcls: [26.4, 27.1, 54.8, 55.5, 41.0]
      sgcls: [17.0, 18.8, 34.7, 35.0, 26.4]
      sgdet: [12.2, 14.4, 27.8, 31.8, 21.6]
  - name: VCTree
    model: vctree
    ood: true
    quoted:
      predcls: [12.1, 12.5, 58.2, 58.8, 35.4]
      sgcls: [8.2, 8.4, 43.2, 43.6, 25.9]
      sgdet: [5.8, 6.6, 31.9, 35.5, 20.0]
  - name: VCTree + TDE
    model: vctree_tde
    ood: true
    quoted:
      predcls: [24.6, 26.0, 48.7, 50.9, 37.6]
      sgcls: [13.3, 14.7, 33.4, 35.1, 24.1]
      sgdet: [9.6, 11.4, 19.4, 23.1, 15.9]
  - name: VCTree + NICE-v1
    model: vctree
    stage: nice
    settings: {NICE.NSC.SOFT_LABELS: false}
    ood: true
    quoted:
      predcls: [28.6, 29.4, 47.7, 48.4, 38.5]
      sgcls: [18.8, 19.2, 35.3, 35.8, 27.3]
      sgdet: [12.3, 14.1, 26.0, 29.2, 20.4]
  - name: VCTree + NICE
    model: vctree
    stage: nice
    ood: true
    quoted:
      predcls: [28.6, 29.5, 50.0, 50.8, 39.7]
      sgcls: [17.7, 18.1, 38.2, 38.6, 28.2]
      sgdet: [9.6, 11.3, 28.2, 32.3, 20.4]
  - name: VCTree + NICEST
    model: vctree
    stage: nist
    ood: true
    quoted:
      predcls: [26.6, 27.4, 54.3, 55.0, 40.8]
      sgcls: [18.9, 20.0, 38.4, 39.4, 29.2]
      sgdet: [10.2, 11.8, 29.0, 32.7, 20.9]
