//! The uplink's sockets. A capture shows what the switch has been given.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use hcasim::daemon::{Daemon, Uplink};
use hcasim::fabric::Fabric;
use hcasim::lab::{Capture, Lab};

use super::Place;

const PATIENCE: Duration = Duration::from_secs(60);

fn start(dir: &Path, uplink: &Uplink) -> Daemon {
    let mut fabric = Fabric::star(1).unwrap();
    let capture = Capture::create(&dir.join("capture")).unwrap();
    capture.attach(&mut fabric);
    let mut daemon = Daemon::confined(fabric, Lab::default(), dir).unwrap();
    daemon.open_uplink(uplink).unwrap();
    daemon
}

/// A frame of `len` bytes of `mark`, after its length.
pub fn framed(mark: u8, len: u32) -> Vec<u8> {
    [&len.to_be_bytes()[..], &vec![mark; len as usize]].concat()
}

fn wait_for_frame(dir: &Path, mark: u8, len: usize) {
    let began = Instant::now();
    let is_there = |file: Vec<u8>| file.split(|&byte| byte != mark).any(|run| run.len() == len);
    while !is_there(fs::read(dir.join("capture")).unwrap()) {
        assert!(began.elapsed() < PATIENCE, "frame {mark:#x} never came");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn frames_may_come_in_any_pieces_and_a_liar_is_hung_up_on() {
    let place = Place::new();
    let (dir, path) = (place.dir.path(), place.dir.path().join("uplink"));
    let daemon = start(dir, &Uplink::Listen(path.clone()));
    let mut peer = UnixStream::connect(&path).unwrap();
    // With an empty frame and a runt among them.
    let frames = [(0xa1, 61), (0, 0), (0xa2, 5), (0xa3, 69_632), (0xa4, 99)];
    for piece in frames
        .map(|(mark, len)| framed(mark, len))
        .concat()
        .chunks(3)
    {
        peer.write_all(piece).unwrap();
    }
    for (mark, len) in [(0xa1, 61), (0xa3, 69_632), (0xa4, 99)] {
        wait_for_frame(dir, mark, len);
    }
    peer.write_all(&69_633u32.to_be_bytes()).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);

    // Half a frame goes with its sender.
    for bytes in [&framed(0xa5, 80)[..50], &framed(0xa6, 70)] {
        UnixStream::connect(&path)
            .unwrap()
            .write_all(bytes)
            .unwrap();
    }
    wait_for_frame(dir, 0xa6, 70);
    daemon.stop().unwrap();
    assert!(!path.exists());
}

#[test]
fn it_connects_when_a_listener_comes_and_again_when_that_hangs_up() {
    let place = Place::new();
    let (dir, path) = (place.dir.path(), place.dir.path().join("uplink"));
    let mut daemon = start(dir, &Uplink::Connect(path.clone()));
    let listener = UnixListener::bind(&path).unwrap();
    for mark in [0xb1, 0xb2] {
        let (mut peer, _) = listener.accept().unwrap();
        peer.write_all(&framed(mark, 64)).unwrap();
        wait_for_frame(dir, mark, 64);
    }
    let second = daemon.open_uplink(&Uplink::Connect(path));
    assert!(second.unwrap_err().to_string().contains("already"));
}
