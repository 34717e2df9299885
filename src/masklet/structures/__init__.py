"""The data types that all layers share, from images and masks up to tracks."""
