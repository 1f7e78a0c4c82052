//! Serial ports, and in-memory streams that replace them in simulation.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_serial::{ClearBuffer, SerialPort, SerialStream, StopBits};

use super::BlockingExecutor;

/// A bidirectional byte stream.
pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

type OpenResult = io::Result<Box<dyn ByteStream>>;

/// The host's end of a serial link. It can be reopened after a failure.
#[derive(Clone)]
pub struct Port {
    open_stream: Arc<dyn Fn(u32, StopBits) -> OpenResult + Send + Sync>,
    executor: BlockingExecutor,
}

impl Port {
    /// Creates a port from `open_stream`, which takes the baud rate and the stop bits and must not block.
    pub fn new(open_stream: impl Fn(u32, StopBits) -> OpenResult + Send + Sync + 'static) -> Self {
        let executor = BlockingExecutor { inline: true, delay: None };
        Self { open_stream: Arc::new(open_stream), executor }
    }

    /// Creates a port for a serial device or a pseudo-terminal. A USB adapter can block while it is
    /// opened, so that runs on the blocking pool.
    pub fn serial(path: PathBuf) -> Self {
        let open_stream = move |baud, stop_bits| -> OpenResult {
            let builder = tokio_serial::new(path.to_string_lossy(), baud).stop_bits(stop_bits);
            // Buffered bytes are of unknown age, so they are discarded.
            let stream = SerialStream::open(&builder)
                .and_then(|stream| stream.clear(ClearBuffer::All).map(|()| stream))
                .map_err(|error| {
                    io::Error::other(format!("cannot open {}: {error}", path.display()))
                })?;
            Ok(Box::new(stream))
        };
        Self { open_stream: Arc::new(open_stream), executor: BlockingExecutor::default() }
    }

    /// Keeps `lock` alive until the last clone of the port is dropped.
    pub(crate) fn with_lock(self, lock: impl Send + Sync + 'static) -> Self {
        let open_stream = move |baud, stop_bits| {
            let _lock = &lock;
            (self.open_stream)(baud, stop_bits)
        };
        Self { open_stream: Arc::new(open_stream), executor: self.executor }
    }

    /// Runs `precondition` before each opening, and fails the opening with its error.
    pub(crate) fn with_precondition(
        self,
        precondition: impl Fn() -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let open_stream = move |baud, stop_bits| {
            precondition().map_err(io::Error::other)?;
            (self.open_stream)(baud, stop_bits)
        };
        Self { open_stream: Arc::new(open_stream), executor: self.executor }
    }

    /// Opens the port on the calling thread.
    pub(crate) fn open_blocking(&self, baud: u32, stop_bits: StopBits) -> OpenResult {
        (self.open_stream)(baud, stop_bits)
    }

    pub(crate) async fn open(&self, baud: u32, stop_bits: StopBits) -> OpenResult {
        let open_stream = self.open_stream.clone();
        self.executor.run(move || open_stream(baud, stop_bits)).await
    }
}

/// Reads at least one byte into `buffer`. An unplugged adapter returns end-of-file, which is an error.
pub(crate) async fn read<'a>(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &'a mut [u8],
) -> io::Result<&'a [u8]> {
    match stream.read(buffer).await? {
        0 => Err(io::Error::other("the serial port has vanished (end of file)")),
        byte_count => Ok(&buffer[..byte_count]),
    }
}
