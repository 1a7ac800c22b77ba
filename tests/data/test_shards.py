import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nmtkit.data.shards import Shard, TokenStreamWriter


@settings(derandomize=True, deadline=None, max_examples=50)
@given(data=st.data(), size=st.sampled_from([10, 65_536, 65_537]))
def test_every_way_of_reading_gives_what_was_written(tmp_path_factory, data, size):
    tokens = st.integers(0, size - 1) | st.just(size - 1)
    sentences = data.draw(st.lists(st.lists(tokens, min_size=1, max_size=4), min_size=1))
    folder = tmp_path_factory.mktemp("shard")
    writer = TokenStreamWriter(folder, "stream", size)
    for block in (sentences[:2], [], sentences[2:]):
        ids = np.array([token for sentence in block for token in sentence], np.int32)
        writer.append(ids, np.array(list(map(len, block)), np.int32))
    shard = Shard(folder, writer.description())
    for path in folder.iterdir():
        path.unlink()  # As when the folder is replaced during training.

    assert [sentence.tolist() for sentence in shard] == sentences
    assert shard.lengths.tolist() == list(map(len, sentences))
    indices = data.draw(st.lists(st.integers(0, len(sentences) - 1)))
    ids, offsets = shard.gather(indices)
    gathered = [part.tolist() for part in np.split(ids, offsets)[1:-1]]
    assert gathered == [sentences[index] for index in indices]
    excerpt = shard.excerpt(indices, [index + 3 for index in indices])
    expected = [sentence for index in indices for sentence in sentences[index : index + 3]]
    assert [sentence.tolist() for sentence in excerpt] == expected
