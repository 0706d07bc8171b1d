"""The same as `mtl-sed train`."""

from mtl_sed.workflows.hydra_apps import train_app

if __name__ == "__main__":
    train_app()
