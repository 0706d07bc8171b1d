"""Training under your own Trainer, cell by cell. As a script, it takes the overrides of train.py."""

# %% The settings are those of the command line.
import sys

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping

from mtl_sed import Detector, MultiTaskSystem, SoundDataModule, load_config

overrides = [] if "ipykernel" in sys.modules else sys.argv[1:]
config = load_config("experiment=demo", "alpha=0.8", *overrides)
data = SoundDataModule.from_config(config)
system = MultiTaskSystem.from_config(config, data)

# %% Any callbacks, loggers and devices will do.
stop = EarlyStopping("validation/score", mode="max", patience=5)
trainer = Trainer(max_epochs=config.trainer.max_epochs, callbacks=[stop], gradient_clip_val=5, log_every_n_steps=4)
trainer.fit(system, data)

# %% The test scores are those of the network that did best on validation, with its post-processing tuned there.
(scores,) = trainer.test(system, data, verbose=False)
print(f"PSDS2 {scores['test/psds2_exact']:.3f}, F1 of the ACC task {scores['test/acc_f1']:.3f}")

# %% The saved model needs neither Lightning nor Hydra.
system.detector(data).save("model")
for event in Detector.load("model")(data.corpus.test.clips[0].audio):
    print(event)
