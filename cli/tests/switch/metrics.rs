//! `switch --metrics`.

use std::io::{Read, Write};
use std::net::TcpStream;

use switchsum_protocol::control::Reply;

use crate::rank::{job, sum_round};
use crate::{DEADLINE, Switch};

fn endpoint(switch: &mut Switch) -> String {
    let line = switch.logged();
    line.strip_prefix("metrics at http://").unwrap().strip_suffix("/metrics").unwrap().into()
}

fn http(address: &str, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(request).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn metrics_are_on_loopback_with_names_escaped_and_outlast_bad_clients() {
    let mut switch = Switch::start(r#"--listen 127.0.0.1:0 --metrics 0 --name a"b\c"#);
    let address = &endpoint(&mut switch);
    assert!(address.starts_with("127.0.0.1:"));
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(address).unwrap()).collect();
    let mut ranks = job("x\"} 1", &[switch.address; 2]);
    sum_round(&mut ranks, 0);
    assert!(http(address, b"GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
    assert!(http(address, b"POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(http(address, &[b'a'; 8 << 10]).starts_with("HTTP/1.1 431"));
    let page = http(address, b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    for line in [
        "HTTP/1.1 200 OK",
        r#"switchsum_packets_total{switch="a\"b\\c",kind="add_in"} 96"#,
        r#"switchsum_drops_total{switch="a\"b\\c",reason="stale_round"} 0"#,
        r#"switchsum_memory_used_bytes{switch="a\"b\\c"} 138240"#,
        r#"switchsum_job_slots{name="x\"} 1"} 48"#,
        "switchsum_jobs 1",
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in {page}");
    }
}

#[test]
fn restarted_job_is_counted_once_and_its_name_holds_no_control_character() {
    let mut switch = Switch::start("--listen 127.0.0.1:0 --metrics 0");
    let start = |world| {
        let mut ranks = job("a\x1b\r", &vec![switch.address; world]);
        sum_round(&mut ranks, 0);
        ranks
    };
    let mut old = start(2);
    old.pop();
    assert!(matches!(old[0].reply(), Reply::Stop(_)));
    let _new = start(3);
    let page = http(&endpoint(&mut switch), b"GET /metrics HTTP/1.0\r\n\r\n");
    for line in [
        r#"switchsum_job_world_size{name="a\\u{1b}\\r"} 3"#,
        r#"switchsum_job_slots{name="a\\u{1b}\\r"} 48"#,
        "switchsum_jobs 2",
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in {page}");
    }
}
