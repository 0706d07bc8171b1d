# Khandelwal and Das, Table 1.
A: [Vacuum_cleaner, Frying, Blender] # long, quasi-stationary
B: [Electric_shaver_toothbrush, Running_water] # long, semi-quasi-stationary
C: [Speech, Dog, Cat] # short, changing pitch
D: [Dishes, Alarm_bell_ringing] # short, stable high pitch
