"""Tiny networks of transformers on random weights, saved as checkpoints."""

import torch
import transformers


def rt_detr(folder, labels):
    """Sigmoid scores, a fixed input size and no normalisation."""
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 24, 32],
        encoder_hidden_dim=32,
        encoder_ffn_dim=32,
        d_model=32,
        decoder_in_channels=[32] * 3,
        decoder_ffn_dim=32,
        decoder_layers=1,
        num_queries=10,
        id2label=dict(enumerate(labels)),
    )
    processor = transformers.RTDetrImageProcessor(size={"height": 96, "width": 128})
    return _saved(folder, transformers.RTDetrForObjectDetection, config, processor)


def detr(folder, labels):
    """A softmax, with a last output for no object."""
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[4]
    )
    sizes = {
        f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 32))
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=10, id2label=dict(enumerate(labels)), **sizes
    )
    processor = transformers.DetrImageProcessor(size={"height": 96, "width": 128})
    return _saved(folder, transformers.DetrForObjectDetection, config, processor)


def dinov2(folder):
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=112
    )
    return _saved(folder, transformers.Dinov2Model, config, transformers.BitImageProcessor())


def _saved(folder, kind, config, processor):
    torch.manual_seed(0)
    model = kind(config)
    for module in model.modules():  # as initialised, it answers the same to every picture
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            torch.nn.init.ones_(module.weight)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
