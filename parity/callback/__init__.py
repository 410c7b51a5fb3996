"""`ParityCallback`, which runs in a training script, and the process that it starts to write the snapshot."""
