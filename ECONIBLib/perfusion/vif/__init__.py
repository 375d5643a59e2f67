"""The vascular input function (VIF): its detection, forms, first pass and delay."""
