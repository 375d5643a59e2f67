"""Send results to a PACS, and analyse the studies that one sends."""
