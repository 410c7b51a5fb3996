//! Reads `tokenizer.json` in one pass, with no allocation for each token or merge.

use std::fmt;

use serde::de::{DeserializeOwned, DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::Options;
use crate::pipeline::AddedToken;
use crate::{Error, Padding, Result, TokenId, Truncation};

/// The most components in one stage. They run inside each other, on the stack.
const MAX_COMPONENTS: usize = 100;

#[derive(Deserialize, Serialize)]
#[serde(expecting = "a tokenizer: a JSON object with a `model`")]
pub struct Document<Model> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub truncation: Option<Truncation>,
    pub padding: Option<Padding>,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    pub post_processor: Value,
    #[serde(default)]
    pub decoder: Value,
    pub model: Model,
}

impl Document<ModelSection> {
    /// Parses a `tokenizer.json` into its model and everything else.
    pub fn parse(json: &str) -> Result<(ModelSection, Document<()>)> {
        let mut document: Self = serde_json::from_str(json).map_err(|error| {
            let problem = if error.is_eof() { "the JSON is cut short" } else { "not a valid tokenizer" };
            Error::Malformed(format!("{problem} ({error})"))
        })?;
        if let Some(version) = document.version.as_ref().filter(|version| *version != "1.0") {
            return Err(Error::Unsupported(format!("format version {version}")));
        }
        Ok((std::mem::take(&mut document.model), document.with_model(())))
    }
}

impl<Model> Document<Model> {
    pub fn with_model<Other>(&self, model: Other) -> Document<Other> {
        Document {
            version: self.version.clone(),
            truncation: self.truncation,
            padding: self.padding.clone(),
            added_tokens: self.added_tokens.clone(),
            normalizer: self.normalizer.clone(),
            pre_tokenizer: self.pre_tokenizer.clone(),
            post_processor: self.post_processor.clone(),
            decoder: self.decoder.clone(),
            model,
        }
    }
}

/// Returns the components of one stage in order, with each `Sequence` replaced by its `members`.
pub fn components<T: DeserializeOwned>(value: &Value, stage: &str, members: &str) -> Result<Vec<T>> {
    let mut found = Vec::new();
    let mut waiting: Vec<&Value> = Some(value).filter(|value| !value.is_null()).into_iter().collect();
    while let Some(value) = waiting.pop() {
        let Some(kind) = value["type"].as_str() else {
            return Err(Error::Unsupported(format!("a {stage} with no `type`")));
        };
        if let ("Sequence", Some(members)) = (kind, value[members].as_array()) {
            waiting.extend(members.iter().rev());
            continue;
        }
        found.push(T::deserialize(value).map_err(|error| {
            if error.to_string().starts_with(&format!("unknown variant `{kind}`")) {
                Error::Unsupported(format!("the {stage} {kind}"))
            } else {
                Error::Malformed(format!("the {stage} {kind} is not valid ({error})"))
            }
        })?);
        if found.len() > MAX_COMPONENTS {
            return Err(Error::Unsupported(format!("a {stage} of over {MAX_COMPONENTS} components")));
        }
    }
    Ok(found)
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a model: a JSON object with a `vocab`")]
pub struct ModelSection {
    #[serde(rename = "type")]
    kind: Option<String>,
    dropout: Option<f64>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    max_input_chars_per_word: Option<usize>,
    unk_id: Option<TokenId>,
    vocab: Option<Entries>,
    merges: Option<Merges>,
}

/// What a model has besides its vocabulary and its options.
pub enum Kind {
    Bpe(Merges),
    WordPiece { max_characters: usize },
    Unigram { scores: String, unknown: Option<TokenId> },
}

impl ModelSection {
    pub fn into_parts(self) -> Result<(Entries, Kind, Options)> {
        let mut vocab = self.vocab.ok_or_else(|| Error::Malformed("the model has no `vocab`".into()))?;
        // Older files leave the type out.
        let name = self.kind.as_deref().unwrap_or(match self.merges {
            Some(_) => "BPE",
            None if vocab.scores.is_some() => "Unigram",
            None if self.max_input_chars_per_word.is_some() => "WordPiece",
            None => "WordLevel",
        });
        if name == "BPE" && self.dropout.is_some_and(|dropout| dropout != 0.0) {
            return Err(Error::Unsupported("BPE dropout".into()));
        }
        let (scores, has_spellings) =
            (vocab.scores.take(), self.unk_token.is_some() && self.continuing_subword_prefix.is_some());
        let (kind, needs) = match name {
            "BPE" => {
                (self.merges.filter(|_| scores.is_none()).map(Kind::Bpe), "a `vocab` object and `merges`")
            }
            "WordPiece" => (
                (self.max_input_chars_per_word.filter(|_| scores.is_none() && has_spellings))
                    .map(|max_characters| Kind::WordPiece { max_characters }),
                "a `vocab` object, `unk_token`, `continuing_subword_prefix` and `max_input_chars_per_word`",
            ),
            "Unigram" => (
                scores.map(|scores| Kind::Unigram { scores, unknown: self.unk_id }),
                "a `vocab` list of tokens and their scores",
            ),
            _ => return Err(Error::Unsupported(format!("the model {name}"))),
        };
        let kind = kind.ok_or_else(|| Error::Malformed(format!("a {name} model needs {needs}")))?;
        let options = Options {
            unk_token: self.unk_token,
            continuing_subword_prefix: self.continuing_subword_prefix.unwrap_or_default(),
            end_of_word_suffix: self.end_of_word_suffix.unwrap_or_default(),
            fuse_unk: self.fuse_unk.unwrap_or_default(),
            byte_fallback: self.byte_fallback.unwrap_or_default(),
            ignore_merges: self.ignore_merges.unwrap_or_default(),
        };
        Ok((vocab, kind, options))
    }
}

/// The vocabulary: all its tokens in one string, and for each where it ends and its ID.
#[derive(Default)]
pub struct Entries {
    pub text: String,
    pub ends: Vec<(u32, TokenId)>,
    /// The scores of a Unigram model, as they are written, each followed by a comma.
    scores: Option<String>,
}

/// All merges in one string, and for each where its left and its right token end.
#[derive(Default)]
pub struct Merges {
    pub text: String,
    pub ends: Vec<(u32, u32)>,
}

/// Appends a JSON string, and gives the new length.
struct Append<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = u32;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<u32, D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for Append<'_> {
    type Value = u32;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a token")
    }

    fn visit_str<E>(self, token: &str) -> Result<u32, E> {
        self.0.push_str(token);
        Ok(self.0.len() as u32)
    }
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("tokens and their IDs")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(end) = map.next_key_seed(Append(&mut self.text))? {
            self.ends.push((end, map.next_value()?));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pieces: A) -> Result<Self, A::Error> {
        let mut scores = String::new();
        while let Some((token, score)) = pieces.next_element::<(String, &RawValue)>()? {
            self.ends.push((Append(&mut self.text).visit_str(&token)?, self.ends.len() as TokenId));
            scores.extend([score.get(), ","]);
        }
        Ok(Self { scores: Some(scores), ..self })
    }
}

impl<'de> Deserialize<'de> for Merges {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Merges {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut merges: A) -> Result<Self, A::Error> {
        while merges.next_element_seed(OneMerge(&mut self))?.is_some() {}
        Ok(self)
    }
}

/// Appends one merge, written as `["a", "b"]` or as `"a b"`.
struct OneMerge<'a>(&'a mut Merges);

impl<'de> DeserializeSeed<'de> for OneMerge<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for OneMerge<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a merge of two tokens")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<(), A::Error> {
        let left = pair.next_element_seed(Append(&mut self.0.text))?;
        let right = pair.next_element_seed(Append(&mut self.0.text))?;
        self.0.ends.push(left.zip(right).ok_or_else(|| A::Error::custom("a merge needs two tokens"))?);
        Ok(())
    }

    fn visit_str<E: serde::de::Error>(self, line: &str) -> Result<(), E> {
        if line.starts_with("#version") {
            return Ok(());
        }
        let pair = line.split_once(' ').filter(|(_, right)| !right.contains(' '));
        let (left, right) = pair.ok_or_else(|| E::custom("a merge needs two tokens"))?;
        let middle = Append(&mut self.0.text).visit_str(left)?;
        let end = Append(&mut self.0.text).visit_str(right)?;
        self.0.ends.push((middle, end));
        Ok(())
    }
}
