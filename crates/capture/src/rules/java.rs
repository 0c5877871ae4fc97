//! Strings as Java's own serialization writes them, which Spring's `RedisTemplate` uses by default.

/// The stream's magic number and version, and the mark of a string. Two bytes of length follow.
pub(super) const HEADER: &[u8] = b"\xac\xed\x00\x05\x74";

pub(super) fn serialize(text: &str) -> Vec<u8> {
    let body = modified_utf8(text);
    match u16::try_from(body.len()) {
        Ok(length) => [HEADER, &length.to_be_bytes(), &body].concat(),
        Err(_) => [&HEADER[..4], b"\x7c", &(body.len() as u64).to_be_bytes(), &body].concat(),
    }
}

/// UTF-8 of each UTF-16 unit on its own, with NUL in two bytes.
pub(super) fn modified_utf8(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            0 | 0x80..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    bytes
}
