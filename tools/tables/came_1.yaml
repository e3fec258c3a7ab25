title: "CAME, Table 1: three contexts and three tasks"
paper_data: vg
tasks: [predcls, sgcls, sgdet]
rows:
  - name: Motifs
    model: motifs
  - name: Motifs + TDE
    model: motifs_tde
  - name: Motifs + CAME
    model: motifs
    came: true
    quoted: {predcls: [null, null, null, null, 47.7]}
  - name: VCTree
    model: vctree
  - name: VCTree + TDE
    model: vctree_tde
  - name: VCTree + CAME
    model: vctree
    came: true
    quoted: {predcls: [null, null, null, null, 48.5]}
  - name: Transformer
    model: transformer
  - name: Transformer + CAME
    model: transformer
    came: true
