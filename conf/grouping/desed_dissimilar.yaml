# Khandelwal and Das, Table 4: the control (R-MTL), which puts similar sounds in different groups.
A: [Alarm_bell_ringing, Blender, Electric_shaver_toothbrush]
B: [Vacuum_cleaner, Dog]
C: [Dishes, Frying, Speech]
D: [Running_water, Cat]
