//! A sliding window over a byte stream, in which the decoders search for frames.

/// Holds the `N` most recently pushed bytes.
#[derive(Clone, Debug)]
pub struct SlidingWindow<const N: usize> {
    buffer: [u8; N],
    len: usize,
}

impl<const N: usize> Default for SlidingWindow<N> {
    fn default() -> Self {
        Self { buffer: [0; N], len: 0 }
    }
}

impl<const N: usize> SlidingWindow<N> {
    /// Appends `byte`, and drops the oldest byte if the window is full.
    pub fn push(&mut self, byte: u8) {
        if self.len == N {
            self.buffer.copy_within(1.., 0);
            self.len -= 1;
        }
        self.buffer[self.len] = byte;
        self.len += 1;
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The last `count` bytes, or `None` if the window holds fewer.
    pub fn get_last_bytes(&self, count: usize) -> Option<&[u8]> {
        self.len.checked_sub(count).map(|start| &self.buffer[start..self.len])
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}
