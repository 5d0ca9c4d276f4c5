//! Servers in child processes, played by a shell script.
#![cfg(unix)]

use std::{fs, time::Duration};

use meshling_mcp_relay::{Client, Error, Restarts, Session};
use tokio::{process::Command, time::Instant};

/// `$1` runs at the start, `$2` for a call, and `$3` once stdin has ended. Like the Python SDK up
/// to 1.9.3, it dies of a method that it does not know.
const SERVER: &str = r#"
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
eval "$1"
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/^ *{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) answer '{"protocolVersion":"2024-11-05"}' ;;
    *'"odd"'*) eval "$2" ;;
    *tools/call*) answer "{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
    *notifications/*) ;;
    *) exit 9 ;;
  esac
done
eval "$3"
"#;

async fn start(at_start: &str, for_call: &str, at_end: &str) -> Result<Session, Error> {
    let mut command = Command::new("sh");
    command.args(["-c", SERVER, "sh", at_start, for_call, at_end]);
    Session::builder().message_limit(1000).child(command, vec!["sesame".into()]).await
}

#[tokio::test]
async fn no_line_ends_a_session() {
    let long = r#"$(head -c 200000 /dev/zero | tr '\0' x)"#;
    for (output, expected) in [
        (r#"printf 'caf\351\n{"level":30,"id":2,"error":"x"}\n'; answer '{}'"#.into(), Ok(())),
        ("printf 'working...'; answer '{}'".into(), Ok(())),
        (r#"echo "read: $line"; answer '{}'"#.into(), Ok(())),
        (format!(r#"echo "{long}"; echo "{long}" >&2; answer '{{}}'"#), Ok(())),
        (format!(r#"answer "{{\"a\":\"{long}\"}}""#), Err("over the limit of 1000")),
        (
            format!(
                r#"echo "{{\"result\":{{\"id\":1,\"a\":\"}}{long}\"}},\"jsonrpc\":\"2.0\",\"id\":$id}}""#
            ),
            Err("is 200050 bytes"),
        ),
    ] {
        let client = Client::new(start("", &output, "").await.unwrap());
        match (client.call("odd", ()).await, expected) {
            (Ok(_), Ok(())) => {}
            (Err(error), Err(words)) if error.to_string().contains(words) => {}
            (result, _) => panic!("{output}: {result:?}"),
        }
        client.call("plain", ()).await.unwrap();
    }
}

#[tokio::test]
async fn a_failure_has_the_last_words_and_no_secret() {
    let dying = "echo 'the key sesame is wrong' >&2; exit 3";
    let at_start = start(dying, "", "").await.unwrap_err();
    // The helper holds stdout, and so there is no end of file to see.
    let session = start("sleep 600 &", dying, "").await.unwrap();
    let in_a_call = Client::new(session.clone()).call("odd", ()).await.unwrap_err();
    assert!(!at_start.may_have_run() && in_a_call.may_have_run() && !session.is_open());
    for error in [at_start, in_a_call].map(|error| error.to_string()) {
        assert!(
            error.contains("exit status: 3") && error.ends_with("the key *** is wrong"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_server_outlives_a_launcher_that_exits_at_once() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec 3<&0; sh -c "$0" sh '' '' '' <&3 &"#, SERVER]);
    let client = Client::new(Session::with_child(command, Vec::new(), None).await.unwrap());
    client.call("plain", ()).await.unwrap();
}

#[tokio::test]
async fn a_child_is_stopped_by_the_end_of_its_input_then_by_sigterm_then_by_sigkill() {
    let folder = tempfile::tempdir().unwrap();
    let stop = async |name: &str, at_end: &str| {
        let file = folder.path().join(name);
        let at_start = format!("note() {{ echo $1 >>'{}'; }}", file.display());
        let session = start(&at_start, "", &format!("note eof; {at_end}")).await.unwrap();
        session.close().await;
        fs::read_to_string(file).unwrap()
    };
    let notes = tokio::join!(
        stop("prompt", "trap 'note term' TERM"),
        stop("lingering", "trap 'note term; exit' TERM; sleep 600 & wait"),
        stop("stubborn", "trap 'note term' TERM; while :; do sleep 600 & wait; done"),
    );
    assert_eq!(notes, ("eof\n".into(), "eof\nterm\n".into(), "eof\nterm\n".into()));
}

#[tokio::test(start_paused = true)]
async fn starts_that_keep_failing_are_spaced_out_and_say_why() {
    let restarts = Restarts::default();
    let failing = async || Err(Error::Initialize("no key".into()));
    let since = Instant::now();
    for _ in 0..5 {
        assert!(
            restarts.start(failing()).await.unwrap_err().to_string().ends_with("start: no key")
        );
    }
    assert_eq!(since.elapsed(), Duration::from_millis(250 + 500 + 1000 + 2000));
    let refusal = restarts.start(async { unreachable!() }).await.unwrap_err();
    assert!(refusal.to_string().ends_with("is tried again in 4 s: no key"), "{refusal}");
}
