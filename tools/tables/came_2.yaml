title: "CAME, Table 2: other remedies for the long tail"
columns: [per_rank.all.mR@100, per_rank.all.var/m@100, per_rank.head.mR@100, per_rank.head.var/m@100, per_rank.body.mR@100, per_rank.body.var/m@100, per_rank.tail.mR@100, per_rank.tail.var/m@100]
rows:
  - name: Motifs
    model: motifs
  - name: Motifs + LDAM
    model: motifs
    settings: {LOSS.NAME: ldam}
  - name: Motifs + focal
    model: motifs
    settings: {LOSS.NAME: focal}
  - name: Motifs + TDE
    model: motifs_tde
  - name: Motifs + CAME
    model: motifs
    came: true
