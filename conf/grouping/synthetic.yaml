steady: [hiss, motor]
gliding: [chirp, siren]
brief: [beep, rattle]
