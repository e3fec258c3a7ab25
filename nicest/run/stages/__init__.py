"""The stages that PIPELINE.STAGES can list, and the cleaning that the nice stage trains on."""
