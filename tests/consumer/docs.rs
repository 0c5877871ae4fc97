//! The intents that the docs show.

use unstale_core::Intent;

#[test]
fn the_documented_intents_are_valid() {
    let blocks: Vec<_> = include_str!("../../docs/formats.md").split("```json").skip(1).collect();
    assert_eq!(blocks.len(), 2);
    for block in blocks {
        Intent::from_json(block.split("```").next().unwrap().as_bytes()).unwrap();
    }
}
