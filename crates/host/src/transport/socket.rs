//! The binary messages of a JavaScript WebSocket, as one run of bytes.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use js_sys::{ArrayBuffer, Uint8Array};
use meshling_runtime::{
    js::{self, SendWrapper},
    time::{Sleep, sleep},
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use wasm_bindgen::prelude::*;
use web_sys::{BinaryType, MessageEvent, WebSocket};

/// A WebSocket cannot be told to pause, so one that sends more than yamux's windows allow is closed.
const MAX_UNREAD: usize = 128 * 1024 * 1024;
/// Past this, writes wait. A hidden tab checks only once a second, so this is its rate then.
const MAX_UNSENT: u32 = 1024 * 1024;
/// No event says that the unsent bytes have left.
const DRAIN_CHECK: Duration = Duration::from_millis(4);

pub(super) struct Socket {
    socket: SendWrapper<WebSocket>,
    inbox: Arc<Mutex<Inbox>>,
    draining: Option<Sleep>,
    _listener: SendWrapper<Closure<dyn Fn(JsValue)>>,
}

#[derive(Default)]
struct Inbox {
    chunks: VecDeque<Bytes>,
    unread: usize,
    is_open: bool,
    has_ended: bool,
    reader: Option<Waker>,
}

pub(super) async fn open(url: &str) -> Result<Socket, String> {
    let socket = Socket::new(url).map_err(|thrown| js::message(&thrown))?;
    let opening = poll_fn(|cx| {
        let mut inbox = socket.inbox.lock();
        inbox.reader = Some(cx.waker().clone());
        if inbox.is_open || inbox.has_ended { Poll::Ready(inbox.is_open) } else { Poll::Pending }
    });
    // A browser tells a page nothing about the cause.
    if opening.await { Ok(socket) } else { Err(format!("{url} did not accept it")) }
}

impl Socket {
    fn new(url: &str) -> Result<Self, JsValue> {
        let socket = WebSocket::new(url)?;
        socket.set_binary_type(BinaryType::Arraybuffer);
        let inbox = Arc::<Mutex<Inbox>>::default();
        let filled = inbox.clone();
        let listener = Closure::<dyn Fn(JsValue)>::new(move |event: JsValue| {
            let reader = filled.lock().take_event(event.unchecked_ref());
            reader.into_iter().for_each(Waker::wake);
        });
        listen(&socket, Some(listener.as_ref().unchecked_ref()));
        let (socket, _listener) = (SendWrapper::new(socket), SendWrapper::new(listener));
        Ok(Self { socket, inbox, draining: None, _listener })
    }
}

fn listen(socket: &WebSocket, listener: Option<&js_sys::Function>) {
    socket.set_onopen(listener);
    socket.set_onmessage(listener);
    socket.set_onerror(listener);
    socket.set_onclose(listener);
}

impl Inbox {
    /// Returns whom to wake.
    fn take_event(&mut self, event: &MessageEvent) -> Option<Waker> {
        match &*event.type_() {
            "open" => self.is_open = true,
            "message" if !self.has_ended && self.unread < MAX_UNREAD => {
                let data = event.data().dyn_into::<ArrayBuffer>().ok()?;
                let chunk =
                    Some(Uint8Array::new(&data).to_vec()).filter(|chunk| !chunk.is_empty())?;
                self.unread += chunk.len();
                self.chunks.push_back(chunk.into());
            }
            _ => self.has_ended = true,
        }
        self.reader.take()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inbox = &mut *self.inbox.lock();
        if let Some(chunk) = inbox.chunks.front_mut() {
            let length = chunk.len().min(buffer.remaining());
            buffer.put_slice(&chunk[..length]);
            chunk.advance(length);
            inbox.unread -= length;
            inbox.chunks.pop_front_if(|chunk| chunk.is_empty());
        } else if !inbox.has_ended {
            inbox.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            // A closed socket would drop the bytes without a word.
            if self.socket.ready_state() != WebSocket::OPEN {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if self.socket.buffered_amount() < MAX_UNSENT {
                break;
            }
            ready!(Pin::new(self.draining.get_or_insert_with(|| sleep(DRAIN_CHECK))).poll(cx));
            self.draining = None;
        }
        // A copy, since Node reads the bytes after this returns.
        let sent = self.socket.send_with_js_u8_array(&Uint8Array::from(bytes));
        Poll::Ready(
            sent.map(|()| bytes.len()).map_err(|thrown| io::Error::other(js::message(&thrown))),
        )
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// What is still unsent leaves first.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.close().ok();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        listen(&self.socket, None);
        self.socket.close().ok();
    }
}
