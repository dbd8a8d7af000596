//! Tokens, join strings, addresses and durations.

use std::{fmt::Debug, net::IpAddr, str::FromStr, time::Duration};

use jiff::Timestamp;
use kadm_config::*;
use proptest::{collection::vec, option, prelude::*, sample::Index};

use super::seeded;

fn token() -> impl Strategy<Value = Token> {
    any::<[u8; 32]>().prop_map(|random| Token::from_random(&random))
}

fn endpoint() -> impl Strategy<Value = Endpoint> {
    let host =
        prop_oneof![any::<IpAddr>().prop_map(|address| address.to_string()), "[a-zA-Z]{1,5}(\\.[a-z0-9]{1,5}){0,3}"];
    (host, any::<u16>(), any::<bool>()).prop_map(|(host, port, given)| Endpoint {
        host: host.parse().unwrap(),
        port: Port::new(port).filter(|_| given),
    })
}

prop_compose! {
    fn join_string()(
        endpoints in vec(endpoint(), 1..4),
        token in token(),
        pins in vec(any::<[u8; 32]>().prop_map(Pin), 1..3),
        key in option::of(any::<[u8; 32]>().prop_map(CertificateKey)),
        expires in option::of(0..4_000_000_000_i64),
        port in any::<u16>(),
    ) -> JoinString {
        let role = key.map_or(JoinRole::Worker, JoinRole::ControlPlane);
        let expires = expires.map(|second| Timestamp::from_second(second).unwrap());
        JoinString { endpoints, token, pins, role, expires, discovery_port: Port::new(port), discovery_token: None }
    }
}

/// Random text is almost never close to a value, so most of this is made of the values' own pieces.
fn near_values() -> impl Strategy<Value = String> {
    prop_oneof![
        "\\PC{0,30}",
        "([0-9]{1,20}|\\.|h|m|s|ns|µs|\\+|-| ){1,6}",
        "(\\[|\\]|::?|\\.|/|,|\\*\\.|[0-9a-fA-F]{1,4}|10\\.0\\.0\\.1|é|unix://){1,7}",
        "(v|stable-|latest-)?1(\\.[0-9]{1,6}){0,3}([-+][a-z.+é]{0,4})?",
        " ?[a-z0-9é]{5,7}\\.[a-z0-9]{15,17} ?",
        "(sha256:|kadm[0-9]\\.)?[0-9a-fA-F]{63,65}(\\.[a-f]{6})?",
    ]
}

/// Whatever is accepted must be written in a form that means the same.
fn assert_stable<T: FromStr<Err = Invalid> + PartialEq + Debug>(text: &str, write: fn(&T) -> String) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(write(&value).parse(), Ok(value), "{text:?}"),
        Err(refusal) => assert!(!refusal.0.is_empty()),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_refused_or_stable(texts in vec(near_values(), 8)) {
        for text in &texts {
            assert_stable(text, Token::expose);
            assert_stable(text, CertificateKey::expose);
            assert_stable(text, JoinString::expose);
            assert_stable(text, Pin::to_string);
            assert_stable(text, GoDuration::to_string);
            assert_stable(text, Endpoint::to_string);
            assert_stable(text, San::to_string);
            assert_stable(text, Subnets::to_string);
            assert_stable(text, VersionRequest::to_string);
            assert_stable(text, CriSocket::to_string);
            assert_stable(text, ImageRepository::to_string);
            assert_stable(text, LabelKey::to_string);
        }
    }

    #[test]
    fn a_token_reads_back_and_is_redacted(token in token(), before in "(\\PC{0,9}[ =:\"\n])?") {
        prop_assert_eq!(&token.expose().parse::<Token>()?, &token);
        let message = format!("{:?}", before + &token.expose());
        prop_assert!(!redact(&message).contains(token.secret()));
    }

    #[test]
    fn a_join_string_reads_back_and_damage_is_noticed(join in join_string(), at in any::<Index>()) {
        let text = join.expose();
        prop_assert_eq!(text.parse(), Ok(join));
        let at = at.index(text.len());
        for damaged in [text[..at].to_owned(), [&text[..at], &text[at + 1..]].concat()] {
            prop_assert!(damaged.parse::<JoinString>().unwrap_err().0.contains("copy it again"));
        }
    }

    #[test]
    fn an_endpoint_reads_back_from_its_text_and_its_url(endpoint in endpoint()) {
        prop_assert_eq!(Endpoint::from_url(&endpoint.url()), Ok(endpoint.or_port(6443)));
        prop_assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
    }

    #[test]
    fn ranges_read_back(v4 in any::<[u8; 4]>(), short in 0..=28, v6 in any::<[u16; 8]>(), long in 0..=124) {
        let (v4, v6) = (format!("{}/{short}", IpAddr::from(v4)), format!("{}/{long}", IpAddr::from(v6)));
        for text in [format!("{v4},{v6}"), format!("{v6},{v4}"), v4, v6] {
            let ranges: Subnets = text.parse()?;
            prop_assert_eq!(ranges.to_string(), text);
            prop_assert!(ranges.primary.contains(&ranges.nth(10)));
        }
    }

    #[test]
    fn a_duration_reads_back(nanos in 0..=i64::MAX.unsigned_abs(), shift in 0..63) {
        let duration = GoDuration(Duration::from_nanos(nanos >> shift));
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
    }
}
