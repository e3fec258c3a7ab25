title: "NICEST, Table I: the data set and its OOD split"
kind: split_statistics
paper_data: vg
quoted:
  - [VG (quoted), train, "62723", "439063", "0.02", "0.82"]
  - [VG (quoted), test, "26446", "183642", "", ""]
  - [VG-OOD (quoted), train, "64694", "521868", "0.20", "7.55"]
  - [VG-OOD (quoted), test, "24475", "100837", "", ""]
