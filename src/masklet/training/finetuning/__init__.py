"""Fine-tuning the detector, the segmenter and the re-identification network, as the 2019 winner did (§3)."""
