//! Reads text as editors and shells save it: UTF-8 or UTF-16 with a BOM, CRLF, blank lines, trailing spaces.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

const MAX_LINE_BYTES: u64 = 64 << 20;
const LINES_AHEAD: usize = 1024;

/// A line that is not blank, without the white space around it.
pub struct Line {
    pub number: u64,
    pub bytes: Vec<u8>,
}

/// The same text in UTF-8, with no BOM.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// The lines as they come, read on a thread of their own. An error is the last item.
pub fn lines(source: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Line>> {
    let (sender, receiver) = mpsc::channel(LINES_AHEAD);
    std::thread::spawn(move || {
        if let Err(error) = for_each_line(source, |line| sender.blocking_send(Ok(line)).is_ok()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn for_each_line(source: impl Read, mut wants_more: impl FnMut(Line) -> bool) -> io::Result<()> {
    let (mut source, mut line) = (BufReader::new(decoded(source)), Vec::new());
    for number in 1.. {
        line.clear();
        match (&mut source).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? as u64 {
            0 => break,
            1..=MAX_LINE_BYTES => {}
            _ => return Err(io::Error::other(format!("line {number} is over {} MiB", MAX_LINE_BYTES >> 20))),
        }
        let bytes = line.trim_ascii();
        if !bytes.is_empty() && !wants_more(Line { number, bytes: bytes.to_vec() }) {
            break;
        }
    }
    Ok(())
}

#[test]
fn an_endless_line_is_refused() {
    let error = for_each_line(io::repeat(b'x'), |_| true).unwrap_err();
    assert_eq!(error.to_string(), "line 1 is over 64 MiB");
}
