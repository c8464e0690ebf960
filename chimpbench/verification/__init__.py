"""The local web page on which people verify a prediction's detections."""
