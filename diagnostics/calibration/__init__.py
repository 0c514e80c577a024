"""Kernels whose right readings follow from their launch geometry."""
