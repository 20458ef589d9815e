"""From the settings seen so far to the next one. Nothing here touches a machine."""
