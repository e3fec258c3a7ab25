title: "NICEST, Table VIII: ablations of NICE"
paper_data: vg
rows:
  - name: (a) Motifs
    model: motifs
    quoted: {predcls: [16.5, 17.8, 65.5, 67.2, 41.8]}
  - name: (a) Neg-NSD
    model: motifs
    stage: nice
    settings: {NICE.POS_NSD.ENABLED: false}
    quoted: {predcls: [23.3, 25.2, 62.3, 64.5, 43.8]}
  - name: (a) Pos-NSD
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.NSC.ENABLED: false}
    quoted: {predcls: [20.3, 22.0, 57.6, 59.2, 39.8]}
  - name: (a) Neg-NSD + Pos-NSD
    model: motifs
    stage: nice
    settings: {NICE.NSC.ENABLED: false}
    quoted: {predcls: [20.4, 23.4, 56.7, 61.4, 40.5]}
  - name: (a) Pos-NSD + NSC
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false}
    quoted: {predcls: [23.3, 25.2, 59.6, 61.3, 42.4]}
  - name: (a) all three
    model: motifs
    stage: nice
    quoted: {predcls: [30.0, 32.1, 56.6, 58.6, 44.3]}
  - name: (b) cutoffs L L L
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.QUANTILES: [0.5, 0.5, 0.5]}
    quoted: {predcls: [19.9, 21.5, 64.0, 65.7, 42.8]}
  - name: (b) cutoffs M M M
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.QUANTILES: [0.25, 0.25, 0.25]}
    quoted: {predcls: [21.0, 22.8, 62.2, 64.0, 42.5]}
  - name: (b) cutoffs S S S
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.QUANTILES: [0.125, 0.125, 0.125]}
    quoted: {predcls: [21.6, 23.4, 61.1, 62.8, 42.2]}
  - name: (b) cutoffs S M L
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.QUANTILES: [0.125, 0.25, 0.5]}
    quoted: {predcls: [23.3, 25.2, 59.6, 61.3, 42.4]}
  - name: (b) cutoffs L M S
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.POS_NSD.QUANTILES: [0.5, 0.25, 0.125]}
    quoted: {predcls: [18.6, 20.1, 64.4, 66.1, 42.3]}
  - name: (c) mining head + body + tail
    model: motifs
    stage: nice
    settings: {NICE.POS_NSD.ENABLED: false, NICE.NEG_NSD.GROUPS: [head, body, tail]}
    quoted: {predcls: [22.2, 25.8, 58.5, 62.5, 42.3]}
  - name: (c) mining body + tail
    model: motifs
    stage: nice
    settings: {NICE.POS_NSD.ENABLED: false, NICE.NEG_NSD.GROUPS: [body, tail]}
    quoted: {predcls: [23.7, 26.2, 59.5, 62.3, 42.9]}
  - name: (c) mining tail
    model: motifs
    stage: nice
    settings: {NICE.POS_NSD.ENABLED: false, NICE.NEG_NSD.GROUPS: [tail]}
    quoted: {predcls: [23.3, 25.2, 62.3, 64.5, 43.8]}
  - name: (d) K = 1
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.NSC.K: 1}
    quoted: {predcls: [23.3, 25.0, 59.3, 60.9, 42.1]}
  - name: (d) K = 3
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.NSC.K: 3}
    quoted: {predcls: [23.3, 25.2, 59.6, 61.3, 42.4]}
  - name: (d) K = 5
    model: motifs
    stage: nice
    settings: {NICE.NEG_NSD.ENABLED: false, NICE.NSC.K: 5}
    quoted: {predcls: [22.9, 24.7, 59.8, 61.5, 42.2]}
