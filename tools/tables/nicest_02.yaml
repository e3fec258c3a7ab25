title: "NICEST, Table II: with and without the frequency bias"
paper_data: vg
rows:
  - name: "Motifs, with the bias"
    model: motifs
    settings: {MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS: true}
    quoted: {predcls: [16.5, 17.8, 65.5, 67.2, 41.8]}
  - name: "Motifs, without the bias"
    model: motifs
    settings: {MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS: false}
    quoted: {predcls: [15.3, 16.5, 65.0, 66.9, 40.9]}
  - name: "Motifs, OOD, with the bias"
    model: motifs
    ood: true
    settings: {MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS: true}
    quoted: {predcls: [11.3, 11.9, 57.8, 58.4, 34.9]}
  - name: "Motifs, OOD, without the bias"
    model: motifs
    ood: true
    settings: {MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS: false}
    quoted: {predcls: [12.5, 13.0, 59.8, 60.5, 36.5]}
