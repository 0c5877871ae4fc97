//! Intents and alerts, shared by every part of unstale.
