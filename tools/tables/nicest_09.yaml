title: "NICEST, Table IX: t-SNE of one class pair, before and after NSC"
kind: tsne
