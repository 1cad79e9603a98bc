"""Datasets in the formats of annotation tools: YOLO, COCO JSON and Pascal VOC."""
