# SPRSound's classes, as clinicians group them.
continuous: [Wheeze, Rhonchi, Stridor, Wheeze+Crackle]
crackles: [Coarse Crackle, Fine Crackle]
normal: [Normal]
