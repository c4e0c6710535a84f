//! Parts of an expression in one spelling. This goes by tokens, since printing the tree would recurse along a
//! chain of `AND`, however long.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::dialect::{LIST_START, is_word};
use super::tokenize;
use crate::ExprError;

#[derive(Default)]
pub(crate) struct Wording {
    tokens: Vec<TokenWithSpan>,
}

impl Wording {
    pub(crate) fn new(sql: &str) -> Result<Self, ExprError> {
        let mut tokens = tokenize(sql)?;
        tokens.retain(|next| next.token != LIST_START);
        Ok(Self { tokens })
    }

    /// The text in `span`, whatever its spacing and the case of its keywords and functions.
    pub(crate) fn of(&self, span: Span) -> String {
        let before = |location| self.tokens.partition_point(|next| next.span.start < location);
        let tokens = self.tokens.get(before(span.start)..before(span.end)).unwrap_or_default();
        let (mut text, mut is_joined) = (String::new(), true);
        for (at, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
            if !is_joined && !matches!(token, Token::RParen | Token::Comma) {
                text.push(' ');
            }
            let opens = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
            is_joined = *token == Token::LParen;
            text += &match token {
                Token::SingleQuotedString(content) => format!("'{}'", content.replace('\'', "''")),
                Token::Word(word) if word.quote_style.is_some() => {
                    format!("\"{}\"", word.value.replace('"', "\"\""))
                }
                Token::Word(word)
                    if word.keyword != Keyword::NoKeyword
                        || is_word(token, "where")
                        || opens && is_word(token, "filter") =>
                {
                    word.value.to_uppercase()
                }
                Token::Word(word) if opens => {
                    is_joined = true;
                    word.value.to_lowercase()
                }
                _ => token.to_string(),
            };
        }
        text
    }
}
