//! A small shop service that keeps its cache right with unstale.
