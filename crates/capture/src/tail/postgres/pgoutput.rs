//! The messages of `pgoutput`, protocol 1, that the replication client leaves undecoded.

#[derive(Debug, PartialEq)]
pub(super) enum Message<'a> {
    /// Comes before a table's first change, and again after each ALTER TABLE.
    Relation(Relation),
    Change {
        relation: u32,
        old: Old<'a>,
        new: Option<Vec<Datum<'a>>>,
    },
    Truncate(Vec<u32>),
    Other,
}

#[derive(Debug, PartialEq)]
pub(super) struct Relation {
    pub id: u32,
    pub name: String,
    pub columns: Vec<Column>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Column {
    pub name: String,
    pub is_identity: bool,
    pub type_id: i64,
}

/// What is logged of the row before a change.
#[derive(Debug, PartialEq)]
pub(super) enum Old<'a> {
    /// The change is an insert.
    None,
    /// Nothing, since the columns of the replica identity are as in the new row.
    SameIdentity,
    /// Those columns, with NULL in place of the others.
    Identity(Vec<Datum<'a>>),
    Whole(Vec<Datum<'a>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Datum<'a> {
    Null,
    /// A large value that the update did not touch.
    Unchanged,
    Text(&'a [u8]),
}

/// `None` if the bytes are no message.
pub(super) fn parse(bytes: &[u8]) -> Option<Message<'_>> {
    let mut input = Input(bytes);
    Some(match input.byte()? {
        b'R' => {
            let (id, schema, table, _identity) =
                (input.u32()?, input.string()?, input.string()?, input.byte()?);
            let columns = (0..input.u16()?).map(|_| {
                let (flags, name, type_id, _modifier) =
                    (input.byte()?, input.string()?, input.u32()?, input.u32()?);
                Some(Column { name, is_identity: flags & 1 == 1, type_id: type_id.into() })
            });
            Message::Relation(Relation {
                id,
                name: format!("{schema}.{table}"),
                columns: columns.collect::<Option<_>>()?,
            })
        }
        kind @ (b'I' | b'U' | b'D') => {
            let relation = input.u32()?;
            let (mut old, mut new) = (if kind == b'U' { Old::SameIdentity } else { Old::None }, None);
            while let Some(part) = input.byte() {
                match (part, input.tuple()?) {
                    (b'K', tuple) => old = Old::Identity(tuple),
                    (b'O', tuple) => old = Old::Whole(tuple),
                    (b'N', tuple) => new = Some(tuple),
                    _ => return None,
                }
            }
            Message::Change { relation, old, new }
        }
        b'T' => {
            let (count, _options) = (input.u32()?, input.byte()?);
            Message::Truncate((0..count).map(|_| input.u32()).collect::<Option<_>>()?)
        }
        b'Y' | b'O' => Message::Other,
        _ => return None,
    })
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u16(&mut self) -> Option<u16> {
        self.0.split_off(..2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.0.split_off(..4)?.try_into().ok().map(u32::from_be_bytes)
    }

    fn string(&mut self) -> Option<String> {
        let text = self.0.split_off(..self.0.iter().position(|&byte| byte == 0)?)?;
        self.byte().map(|_| String::from_utf8_lossy(text).into())
    }

    fn tuple(&mut self) -> Option<Vec<Datum<'a>>> {
        let count = self.u16()?;
        let mut tuple = Vec::with_capacity(count.into());
        for _ in 0..count {
            tuple.push(match self.byte()? {
                b'n' => Datum::Null,
                b'u' => Datum::Unchanged,
                b't' => Datum::Text(self.u32().and_then(|length| self.0.split_off(..length as usize))?),
                _ => return None,
            });
        }
        Some(tuple)
    }
}

#[test]
fn reads_an_update_and_refuses_it_cut_inside_a_row() {
    let bytes = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0242u";
    let (old, new) = (vec![Datum::Text(b"1"), Datum::Null], vec![Datum::Text(b"42"), Datum::Unchanged]);
    assert_eq!(parse(bytes), Some(Message::Change { relation: 7, old: Old::Identity(old), new: Some(new) }));
    assert!((16..bytes.len()).all(|end| parse(&bytes[..end]).is_none()));
}
