//! A message's payload as JSON objects, one a line, so that a batch of messages is decoded in one go.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use garua_formats::{Decoder, Encoder, Format, ReadOptions, senml_to_json_lines};
use garua_record::Schema;
use garua_record::time::now;
use serde_json::value::RawValue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payload {
    Json,
    Csv,
    Text,
    Bytes,
    Senml,
}

/// A part of a payload that cannot be read, and why.
pub(super) type Unread = (Vec<u8>, String);

#[derive(Clone)]
pub(super) struct Translator {
    pub(super) payload: Payload,
    /// The fields that payloads fill.
    pub(super) schema: Schema,
    /// The name of the field that a bare value fills, as a JSON string.
    pub(super) bare_key: String,
    pub(super) csv: ReadOptions,
}

impl Payload {
    pub(super) const NAMES: [(&str, Self); 5] = [
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("text", Self::Text),
        ("bytes", Self::Bytes),
        ("senml", Self::Senml),
    ];
}

impl Translator {
    pub(super) fn translate(&self, payload: &[u8], lines: &mut Vec<u8>) -> Vec<Unread> {
        let (start, mut unread) = (lines.len(), Vec::new());
        let whole = match self.payload {
            Payload::Bytes => self.bare_text(&BASE64_STANDARD.encode(payload), lines),
            Payload::Text => std::str::from_utf8(payload)
                .map_err(|_| "it is not UTF-8; `format = \"bytes\"` takes any payload".to_owned())
                .and_then(|text| self.bare_text(text.trim_end_matches(['\r', '\n', '\0']), lines)),
            _ if payload.trim_ascii().is_empty() => Err("the message is empty".to_owned()),
            Payload::Json => self.json(payload, lines, &mut unread),
            Payload::Csv => self.csv(payload, lines, &mut unread),
            Payload::Senml => senml_to_json_lines(payload, now(), lines),
        };
        whole.map(|()| unread).unwrap_or_else(|reason| {
            lines.truncate(start);
            vec![(payload.to_vec(), reason)]
        })
    }

    fn bare_text(&self, text: &str, lines: &mut Vec<u8>) -> Result<(), String> {
        self.value(&serde_json::to_string(text).map_err(|error| error.to_string())?, lines);
        Ok(())
    }

    /// `json` is valid, so its line breaks lie between its tokens.
    fn value(&self, json: &str, lines: &mut Vec<u8>) {
        let parts = if json.starts_with('{') { &[json][..] } else { &["{", &self.bare_key, ":", json, "}"] };
        let bytes = parts.iter().flat_map(|part| part.bytes());
        lines.extend(bytes.map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        lines.push(b'\n');
    }

    fn json(&self, payload: &[u8], lines: &mut Vec<u8>, unread: &mut Vec<Unread>) -> Result<(), String> {
        // Firmware in C often sends its string's closing zero too.
        let payload = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
        let payload = payload.strip_suffix(b"\0").unwrap_or(payload).trim_ascii();
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let is_object_line = |line: &[u8]| matches!(line.trim_ascii(), [b'{', .., b'}']);
        if is_object_line(payload) && !payload.iter().any(is_break) {
            lines.extend_from_slice(payload);
            lines.push(b'\n');
            return Ok(());
        }
        let values = serde_json::Deserializer::from_slice(payload).into_iter::<&RawValue>();
        let error = match values.collect::<Result<Vec<_>, _>>() {
            // `21,5` and `2024-03-01` must not pass for several values.
            Ok(values) if values.len() == 1 || values.iter().all(|it| it.get().starts_with(['{', '['])) => {
                for value in values {
                    let items: Vec<&RawValue> =
                        serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
                    items.iter().for_each(|item| self.value(item.get(), lines));
                }
                return Ok(());
            }
            Ok(_) => "it has several values".to_owned(),
            Err(error) => error.to_string(),
        };
        let each_line = || payload.split(is_break).filter(|line| !line.trim_ascii().is_empty());
        let is_at_margin = |line: &[u8]| line.starts_with(b"{") && line.trim_ascii().len() > 1;
        if !each_line().any(|line| is_at_margin(line) && is_object_line(line)) || payload.starts_with(b"[") {
            let hint = if matches!(payload, [b'{' | b'[', ..]) {
                ""
            } else {
                "; for bare words, set `format = \"text\"`"
            };
            return Err(format!("it is not JSON: {error}{hint}"));
        }
        // In an object a line, a bad line is rejected alone.
        for line in each_line() {
            match is_at_margin(line) {
                true => lines.extend([line, b"\n"].concat()),
                false => unread.push((line.to_vec(), "the line is not a JSON object".to_owned())),
            }
        }
        Ok(())
    }

    fn csv(&self, mut payload: &[u8], lines: &mut Vec<u8>, unread: &mut Vec<Unread>) -> Result<(), String> {
        let mut decoder = Decoder::new(&self.csv, &self.schema);
        let mut encoder = Encoder::new(Format::Json, &self.schema).map_err(|error| error.to_string())?;
        while !payload.is_empty() {
            let decoded = decoder.decode(payload, true, usize::MAX).map_err(|error| error.to_string())?;
            encoder.encode(&decoded.columns, decoded.lines.len(), lines);
            for failure in decoded.failures {
                unread.push((
                    payload[failure.span.start as usize..failure.span.end as usize].to_vec(),
                    failure.reason,
                ));
            }
            payload = &payload[decoded.consumed.max(1)..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(payload: Payload, bytes: &[u8]) -> (String, usize) {
        let (csv, mut lines) = (ReadOptions::new(Format::Csv), Vec::new());
        let translator = Translator { payload, schema: Schema::default(), bare_key: "\"v\"".to_owned(), csv };
        let unread = translator.translate(bytes, &mut lines);
        (String::from_utf8_lossy(&lines).replace('\n', "|"), unread.len())
    }

    #[test]
    fn a_payload_gives_its_objects_or_is_rejected() {
        for (payload, lines, unread) in [
            ("{\"a\":1}\0", "{\"a\":1}|", 0),
            ("{\n\"a\":1\r\n}", "{ \"a\":1  }|", 0),
            ("[{\"a\":1},\n2]", "{\"a\":1}|{\"v\":2}|", 0),
            ("{\"a\":1}\n{\"a\":2}\n", "{\"a\":1}|{\"a\":2}|", 0),
            ("{\"a\":1}\nnonsense\n{\"a\":", "{\"a\":1}|{\"a\":|", 1),
            (" 21.50\n", "{\"v\":21.50}|", 0),
            ("9007199254740993", "{\"v\":9007199254740993}|", 0),
            ("21,5", "", 1),
            ("21 5", "", 1),
            ("ON", "", 1),
            ("", "", 1),
            ("[\n{\"a\":1}\n", "", 1),
            ("{\n  \"a\": [\n    {\"b\":1}\n", "", 1),
        ] {
            assert_eq!(
                translate(Payload::Json, payload.as_bytes()),
                (lines.to_owned(), unread),
                "{payload:?}"
            );
        }
        assert_eq!(translate(Payload::Text, b"a\"\nb\n").0, r#"{"v":"a\"\nb"}|"#);
        assert_eq!(translate(Payload::Text, b"\xFF").1, 1);
        assert_eq!(translate(Payload::Bytes, b"\xFF\0").0, r#"{"v":"/wA="}|"#);
    }
}
