from knightian.doubts import *
from knightian.errors import *
