//! Text to sqlparser's tree.
//!
//! sqlparser knows many dialects, reserves many words, and backtracks. So it sees only this language's
//! tokens and keywords, and `dialect` reads each operand, which makes parsing linear and lets a field be
//! called `timestamp` or `end`.

mod dialect;
mod wording;

use sqlparser::ast::Expr as Ast;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::ExprError;
use crate::limits::{MAX_EXPRESSION_BYTES, MAX_NESTING, MAX_OPERATORS};
use crate::node::shortened;
use dialect::{Expressions, LIST_START};
pub(crate) use wording::Wording;

/// `INTERVAL '5' MINUTE` is parsed as a call of this function on `'5 MINUTE'`.
pub(crate) const INTERVAL: &str = "interval";

const KEYWORDS: [Keyword; 20] = {
    use Keyword::*;
    [
        AND, OR, NOT, IS, NULL, TRUE, FALSE, DISTINCT, FROM, IN, BETWEEN, LIKE, ILIKE, ESCAPE, CASE, WHEN,
        THEN, ELSE, END, AS,
    ]
};

pub(crate) fn parse(sql: &str) -> Result<Ast, ExprError> {
    if sql.len() > MAX_EXPRESSION_BYTES {
        let size = sql.len();
        return Err(too_large(format!("has {size} bytes, more than the limit of {MAX_EXPRESSION_BYTES}")));
    }
    let tokens = tokenize(sql)?;
    if tokens.is_empty() {
        return Err(ExprError::new("the expression is empty").with_fix("write one such as `temp > 20`"));
    }
    let mut parser =
        Parser::new(&Expressions).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let ast = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => {
            too_large(format!("nests deeper than the limit of {MAX_NESTING}"))
        }
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => syntax_error(&cause),
    })?;
    match parser.peek_token_ref() {
        rest if rest.token == Token::EOF => Ok(ast),
        rest => Err(unexpected(rest)),
    }
}

pub(crate) fn too_large(excess: String) -> ExprError {
    ExprError::new(format!("the expression {excess}"))
        .with_fix("compute parts of it in an earlier `map` stage")
}

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, ExprError> {
    let all = Tokenizer::new(&Expressions, sql).tokenize_with_location();
    let all = all.map_err(|error| syntax_error(&error.to_string()))?;
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    let mut operators = 0;
    for mut next in all.into_iter().filter(|next| !matches!(next.token, Token::Whitespace(_))) {
        let back = |steps: usize| tokens.iter().rev().nth(steps).map_or(&Token::EOF, |before| &before.token);
        let (last, before_last) = (back(0), back(1));
        let breaks_path = *last == Token::Period && !matches!(next.token, Token::Word(_));
        let calls_path = *before_last == Token::Period && next.token == Token::LParen;
        if breaks_path || calls_path || !is_known(&next.token) {
            return Err(unexpected(&next));
        }
        if dialect::is_word(last, "double") && dialect::is_word(&next.token, "precision") {
            continue;
        }
        if let Token::Word(word) = &mut next.token
            && (*last == Token::Period || !KEYWORDS.contains(&word.keyword))
        {
            word.keyword = Keyword::NoKeyword;
        }
        // The parser builds `1 + 1 + ...` in a loop, but dropping that tree recurses.
        operators += usize::from(can_deepen_tree(last, &next.token));
        if operators > MAX_OPERATORS {
            return Err(too_large(format!("has more operators than the limit of {MAX_OPERATORS}")));
        }
        let opens_list =
            next.token == Token::LParen && matches!(last, Token::Word(word) if word.keyword == Keyword::IN);
        let span = next.span;
        tokens.push(next);
        if opens_list {
            tokens.push(TokenWithSpan::new(LIST_START, span));
        }
    }
    Ok(tokens)
}

fn is_known(token: &Token) -> bool {
    use Token::*;
    matches!(token, Word(_) | Number(_, false) | SingleQuotedString(_))
        || matches!(
            token,
            Comma | Period | LParen | RParen | LBracket | RBracket | DoubleColon | Arrow | LongArrow
        )
        || matches!(
            token,
            Eq | DoubleEq | Neq | Lt | LtEq | Gt | GtEq | Plus | Minus | Mul | Div | Mod | StringConcat
        )
}

fn can_deepen_tree(last: &Token, token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            use Keyword::*;
            matches!(word.keyword, AND | OR | NOT | IS | IN | BETWEEN | LIKE | ILIKE | CASE)
        }
        Token::Minus => *last != Token::Comma,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::RParen | Token::RBracket => {
            false
        }
        _ => true,
    }
}

fn unexpected(found: &TokenWithSpan) -> ExprError {
    let text = shortened(&found.token.to_string());
    let fix = match text.as_str() {
        "&&" | "&" => "write AND",
        "|" => "write OR, or `||` to join texts",
        "!" => "write NOT",
        "^" => "write pow(x, y)",
        "?" => "write if(condition, a, b)",
        ")" | "]" => "check that the brackets match",
        _ if text.starts_with('.') => "write an index in brackets, as in `items[0]`",
        _ if text.eq_ignore_ascii_case("as") => "remove it, as the plan's key names the result",
        _ => {
            "check for a missing operator; text goes in single quotes, and an odd field name in double quotes"
        }
    };
    syntax_error(&format!("unexpected `{text}`{}", found.span.start)).with_fix(fix)
}

fn syntax_error(cause: &str) -> ExprError {
    let (cause, place) = cause.rsplit_once(" at Line: ").unwrap_or((cause, ""));
    let cause = cause.replace("Expected: ", "expected ").replace("found: EOF", "found the end");
    let place = match place.split_once(", Column: ") {
        Some(("1", column)) => format!(" at character {}", shortened(column)),
        Some((line, column)) => {
            format!(" at character {} of its line {}", shortened(column), shortened(line))
        }
        None => String::new(),
    };
    ExprError::new(format!(
        "the expression cannot be read{place}: {}",
        shortened(&cause.replace("found: ", "found "))
    ))
}
